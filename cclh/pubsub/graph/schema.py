"""Pydantic models of graph and fault files. Rules that span several nodes are not checked here."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self

import pydantic

MAX_NODES = 10_000
# Derived: the sum of a few numbers of this size fits in a signed 64-bit integer.
MAX_NUMBER = 10**18


def _reject_octal(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[-+]?0+[1-7][0-7]+", value):
        raise ValueError(f"{value} is an octal number to YAML; leave out the leading zero")
    return value


def _validate_range(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected [low, high] with low <= high, got {list(bounds)}")
    return bounds


def _validate_printable(name: str) -> str:
    # Zero-width joiners are valid in emoji and in some scripts.
    if not re.sub("[\u200c\u200d]", "", name).isprintable():
        raise ValueError(f"{name!a} contains a non-printable character")
    return name


_NOT_OCTAL = pydantic.BeforeValidator(_reject_octal)
Name = Annotated[
    str, pydantic.Field(min_length=1, max_length=253), pydantic.AfterValidator(_validate_printable)
]
Value = Annotated[int, pydantic.Field(ge=-MAX_NUMBER, le=MAX_NUMBER), _NOT_OCTAL]
Time = Annotated[int, pydantic.Field(ge=0, le=MAX_NUMBER), _NOT_OCTAL]
Positive = Annotated[int, pydantic.Field(gt=0, le=MAX_NUMBER), _NOT_OCTAL]
ValueRange = Annotated[tuple[Value, Value], pydantic.AfterValidator(_validate_range)]
TimeRange = Annotated[tuple[Time, Time], pydantic.AfterValidator(_validate_range)]


class StrictModel(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Effect(StrictModel):
    """Drops `drop` events, or applies the subclass's delay or value to `count` events."""

    drop: Positive | None = None
    count: Positive = 1

    def _require_drop_or(self, alternative: str) -> Self:
        if (self.drop is None) == (getattr(self, alternative) is None):
            raise ValueError(f"set either drop or {alternative}")
        if self.drop and "count" in self.model_fields_set:
            raise ValueError(f"count requires {alternative}; drop is already a count")
        return self


class LoopEffect(Effect):
    delay: Time | None = None

    @pydantic.model_validator(mode="after")
    def _validate_action(self) -> Self:
        return self._require_drop_or("delay")


class ReceiveEffect(LoopEffect):
    topic: Name


class PublishEffect(Effect):
    topic: Name
    value: Value | None = None

    @pydantic.model_validator(mode="after")
    def _validate_action(self) -> Self:
        return self._require_drop_or("value")


class Effects(StrictModel):
    """A callback's fault. It applies to that node at once, ignoring `inject_to` and `inject_at`."""

    inject_to: Name | None = None
    inject_at: Time | None = None
    crash: bool = False
    affect_loop: LoopEffect | None = None
    affect_receive: ReceiveEffect | None = None
    affect_publish: PublishEffect | None = None


class Fault(Effects):
    """A fault that is injected into the node `inject_to` at time `inject_at`."""

    inject_to: Name
    inject_at: Time

    @property
    def kinds(self) -> list[str]:
        """The fault kinds that are set, such as `crash` or `drop_loop`."""
        effects = (
            (self.affect_loop, "delay", "loop"),
            (self.affect_receive, "delay", "receive"),
            (self.affect_publish, "mutate", "publish"),
        )
        return ["crash"] * self.crash + [
            f"{'drop' if effect.drop else alternative}_{target}"
            for effect, alternative, target in effects
            if effect
        ]


class Publication(StrictModel):
    topic: Name
    value_range: ValueRange
    delay_range: TimeRange = (0, 0)


class Callback(StrictModel):
    publish: tuple[Publication, ...] = ()
    fault: Effects | None = None
    noop: Any = None


class Loop(StrictModel):
    period: Positive
    callback: Callback


class Subscription(StrictModel):
    topic: Name
    valid_range: ValueRange
    watchdog: Positive | None = None
    nominal_callback: Callback | None = None
    invalid_input_callback: Callback | None = None
    lost_input_callback: Callback | None = None


Location = tuple[str | int, ...]


class Node(StrictModel):
    name: Name
    loop: Loop | None = None
    subscribe: tuple[Subscription, ...] = ()

    @pydantic.model_validator(mode="after")
    def _require_loop_or_subscription(self) -> Self:
        if not self.loop and not self.subscribe:
            raise ValueError("a node needs a loop or a subscription")
        return self

    def iter_callbacks(self) -> Iterator[tuple[Location, Callback]]:
        """Yield the location within the node and the definition of each callback."""
        if self.loop:
            yield ("loop", "callback"), self.loop.callback
        for index, subscription in enumerate(self.subscribe):
            for key in ("nominal_callback", "invalid_input_callback", "lost_input_callback"):
                if callback := getattr(subscription, key):
                    yield ("subscribe", index, key), callback

    def iter_publications(self) -> Iterator[tuple[Location, Publication]]:
        """Yield each publish entry with its location, in the order that determines edge indices."""
        for location, callback in self.iter_callbacks():
            for index, entry in enumerate(callback.publish):
                yield (*location, "publish", index), entry

    @cached_property
    def published_topics(self) -> list[str]:
        """The distinct topics that the node publishes."""
        return list(dict.fromkeys(entry.topic for _, entry in self.iter_publications()))


class Graph(StrictModel):
    nodes: tuple[Node, ...]

    @cached_property
    def indices(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def publishers(self) -> dict[str, int]:
        return {
            topic: index for index, node in enumerate(self.nodes) for topic in node.published_topics
        }

    @cached_property
    def subscribers(self) -> dict[str, list[tuple[int, Subscription]]]:
        subscribers: dict[str, list[tuple[int, Subscription]]] = {}
        for index, node in enumerate(self.nodes):
            for subscription in node.subscribe:
                subscribers.setdefault(subscription.topic, []).append((index, subscription))
        return subscribers

    @cached_property
    def edges(self) -> list[tuple[int, int]]:
        """(publisher index, subscriber index) pairs, one per topic between the two nodes."""
        return [
            (publisher, subscriber)
            for publisher, node in enumerate(self.nodes)
            for topic in node.published_topics
            for subscriber, _ in self.subscribers.get(topic, ())
        ]
