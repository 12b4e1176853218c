"""Memoization whose entries live as long as the object that they describe."""

import functools
from collections.abc import Callable, Hashable
from typing import Concatenate, cast


def cache_per_instance[T, **P, R](
    function: Callable[Concatenate[T, P], R],
) -> Callable[Concatenate[T, P], R]:
    """Cache `function` in its first argument, which must be immutable, by its other arguments.

    Unlike `functools.cache`, this does not hash the first argument or keep it alive. A result must
    not be modified, and should not refer to that argument: a cycle would delay freeing both.
    """
    attribute = f"{function.__module__}.{function.__qualname__}"

    @functools.wraps(function)
    def get_result(instance: T, /, *args: P.args, **kwargs: P.kwargs) -> R:
        results: dict[Hashable, R] = vars(instance).setdefault(attribute, {})
        key = args, *kwargs.items()
        if key not in results:
            results[key] = function(instance, *args, **kwargs)
        return results[key]

    return cast("Callable[Concatenate[T, P], R]", get_result)
