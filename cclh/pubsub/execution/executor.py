"""The discrete-event executor. It yields the steps from which all outputs are derived.

The order of events and random draws matches the reference executor, so both write the same bytes.
Past steps are not stored.
"""

import heapq
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from cclh.errors import InputError
from cclh.pubsub.constants import DEFAULT_SEED
from cclh.pubsub.graph import schema

# Limit on queued messages, and on events at one time: MAX_BACKLOG plus _BACKLOG_PER_SLOT per slot.
# Both are guesses. Only a cycle that multiplies messages reaches the limit.
MAX_BACKLOG = 200_000
_BACKLOG_PER_SLOT = 20

Action = Literal[
    "loop", "received", "invalid", "lost", "polled", "injected",
    "dropped loop", "delayed loop", "dropped", "delayed",
]  # fmt: skip


class Message(NamedTuple):
    value: int
    sequence_number: int
    sent_at: int
    topic: str
    status: Literal["sent", "mutated", "dropped"]


class Step(NamedTuple):
    """One executed event at the node with index `node`, and the messages that it published."""

    time: int
    node: int
    action: Action
    topic: str | None = None
    message: Message | None = None  # the delivered message
    published: Sequence[Message] = ()


class _ActiveFault:
    """The state of one active fault. Its effects share `use_count` and finish together."""

    __slots__ = ("first_effect_time", "is_finished", "use_count")

    def __init__(self) -> None:
        self.use_count = 0
        self.is_finished = False
        self.first_effect_time: int | None = None


# A heap of (activation order, use limit, delay or value, fault), oldest first.
_EffectHeap = list[tuple[int, int, int, _ActiveFault]]


@dataclass(slots=True)
class _PendingEffects:
    """The fault effects pending on one loop, subscription or published topic."""

    drops: _EffectHeap = field(default_factory=list)
    modifications: _EffectHeap = field(default_factory=list)


@dataclass(slots=True)
class _Callback:
    # (topic, pending effects, subscriber slot indices, then the minimum, span and bit count of the
    # value and of the delay)
    publish: list[tuple[str, _PendingEffects, list[int], int, int, int, int, int, int]]
    fault: schema.Effects | None


_INJECTION: Final = 0
_LOOP: Final = 1
_DELIVERY: Final = 2
_WATCHDOG: Final = 3


@dataclass(slots=True)
class _WatchdogState:
    last_receipt_time: int = 0
    receipt_time_at_last_poll: int = -1


@dataclass(slots=True)
class _Slot:
    """An event source at a node. Events with equal times run in order of slot index."""

    kind: int
    node: int
    topic: str | None = None
    period: int = 0
    callback: _Callback | None = None
    on_invalid: _Callback | None = None
    valid_range: tuple[int, int] = (0, 0)
    effects: _PendingEffects = field(default_factory=_PendingEffects)
    watchdog: _WatchdogState = field(default_factory=_WatchdogState)


class Run:
    """A simulation of `graph` with `faults` until time `stop`. It can be iterated only once."""

    def __init__(
        self,
        graph: schema.Graph,
        faults: Sequence[schema.Fault],
        stop: int,
        seed: int = DEFAULT_SEED,
    ) -> None:
        self.graph, self.stop = graph, stop
        self.faults = sorted(faults, key=lambda fault: fault.inject_at)
        self.crash_times: dict[int, int] = {}  # node index -> crash time, updated during the run
        self.event_count = 0  # set when the run ends
        self._rng = random.Random(seed)
        self._injected_faults = [_ActiveFault() for _ in faults]

        self._fault_order = itertools.count(len(faults))
        self._sequence_numbers = itertools.count()
        self._effects_by_target: dict[tuple[int, str, str | None], _PendingEffects] = {}
        self._subscriber_slots: dict[str, list[int]] = {topic: [] for topic in graph.subscribers}
        self._slots = [_Slot(_INJECTION, graph.indices[fault.inject_to]) for fault in self.faults]
        for _, index in sorted(graph.indices.items()):
            self._slots += self._build_node_slots(index)
        for slot_index, slot in sorted(enumerate(self._slots), key=lambda pair: pair[1].node):
            if slot.kind == _DELIVERY:
                self._subscriber_slots[slot.topic or ""].append(slot_index)
        # An event's key is `time * _slot_count + slot_index`: integers compare faster than tuples.
        self._slot_count = len(self._slots)
        self._queue: list[tuple[int, Message | None]] = []

    @property
    def injections(self) -> list[tuple[int, int]]:
        """(node index, injection time) of each fault, earliest first."""
        return [(self.graph.indices[fault.inject_to], fault.inject_at) for fault in self.faults]

    @property
    def first_effect_times(self) -> list[int | None]:
        """The time at which each fault first had an effect, or None if it has had none yet."""
        return [active_fault.first_effect_time for active_fault in self._injected_faults]

    def __iter__(self) -> Iterator[Step]:
        slots, queue, slot_count = self._slots, self._queue, self._slot_count
        crashed = self.crash_times
        push, pop, run_callback = heapq.heappush, heapq.heappop, self._run_callback
        for slot_index, slot in enumerate(slots):
            if slot.kind == _INJECTION:
                push(queue, (self.faults[slot_index].inject_at * slot_count + slot_index, None))
            elif slot.kind != _DELIVERY:
                push(
                    queue, ((slot.kind == _WATCHDOG) * slot.period * slot_count + slot_index, None)
                )
        limit = MAX_BACKLOG + _BACKLOG_PER_SLOT * slot_count
        now = same_time_count = event_count = 0
        action: Action
        while queue:
            key, message = pop(queue)
            time, slot_index = divmod(key, slot_count)
            if time >= self.stop:
                break
            same_time_count = same_time_count + 1 if time == now else 0
            now = time
            slot = slots[slot_index]
            node, kind, effects = slot.node, slot.kind, slot.effects
            if same_time_count > limit or len(queue) > limit:
                raise self._make_backlog_error(node, time)
            if node in crashed:
                continue
            callback = None
            if message is not None:
                if effects.drops and _consume_effect(effects.drops, time) is not None:
                    action = "dropped"
                elif (
                    effects.modifications
                    and (delay := _consume_effect(effects.modifications, time)) is not None
                ):
                    push(queue, (key + delay * slot_count, message))
                    action = "delayed"
                else:
                    slot.watchdog.last_receipt_time = time
                    if slot.valid_range[0] <= message[0] <= slot.valid_range[1]:
                        action, callback = "received", slot.callback
                    else:
                        action, callback = "invalid", slot.on_invalid
            elif kind == _WATCHDOG:
                push(queue, (key + slot.period * slot_count, None))
                watchdog = slot.watchdog
                if watchdog.last_receipt_time == watchdog.receipt_time_at_last_poll:
                    action, callback = "lost", slot.callback
                else:
                    action = "polled"
                    watchdog.receipt_time_at_last_poll = watchdog.last_receipt_time
            elif kind == _INJECTION:
                self._activate_fault(
                    self.faults[slot_index],
                    node,
                    time,
                    slot_index,
                    self._injected_faults[slot_index],
                )
                action = "injected"
            elif (
                effects.modifications
                and (delay := _consume_effect(effects.modifications, time)) is not None
            ):
                push(queue, (key + delay * slot_count, None))
                action = "delayed loop"
            else:
                push(queue, (key + slot.period * slot_count, None))
                if effects.drops and _consume_effect(effects.drops, time) is not None:
                    action = "dropped loop"
                else:
                    action, callback = "loop", slot.callback
            published = run_callback(callback, node, time) if callback else ()
            event_count += 1
            yield Step(time, node, action, slot.topic, message, published)
        self.event_count = event_count

    def _run_callback(self, callback: _Callback, node: int, time: int) -> list[Message]:
        """Publish the messages of `callback`, activate its fault and return the messages.

        Sampling inlines `random.randint`, with the same draws: calling it is four times slower.
        """
        get_random_bits, queue, slot_count = self._rng.getrandbits, self._queue, self._slot_count
        published = []
        for (
            topic,
            effects,
            subscriber_slots,
            low,
            span,
            value_bits,
            min_delay,
            delay_span,
            delay_bits,
        ) in callback.publish:
            while (offset := get_random_bits(value_bits)) >= span:
                pass
            sequence_number = next(self._sequence_numbers)
            if effects.drops and _consume_effect(effects.drops, time) is not None:
                published.append(Message(low + offset, sequence_number, time, topic, "dropped"))
                continue
            if (
                effects.modifications
                and (value := _consume_effect(effects.modifications, time)) is not None
            ):
                message = Message(value, sequence_number, time, topic, "mutated")
            else:
                message = Message(low + offset, sequence_number, time, topic, "sent")
            published.append(message)
            for subscriber_slot in subscriber_slots:
                while (offset := get_random_bits(delay_bits)) >= delay_span:
                    pass
                heapq.heappush(
                    queue, ((time + min_delay + offset) * slot_count + subscriber_slot, message)
                )
        if callback.fault:
            self._activate_fault(
                callback.fault, node, time, next(self._fault_order), _ActiveFault()
            )
        return published

    def _activate_fault(
        self, fault: schema.Effects, node: int, time: int, order: int, active_fault: _ActiveFault
    ) -> None:
        if fault.crash:
            self.crash_times[node] = active_fault.first_effect_time = time
        if loop := fault.affect_loop:
            self._register_effect((node, "loop", None), loop, loop.delay, order, active_fault)
        if receive := fault.affect_receive:
            self._register_effect(
                (node, "receive", receive.topic), receive, receive.delay, order, active_fault
            )
        if publish := fault.affect_publish:
            self._register_effect(
                (node, "publish", publish.topic), publish, publish.value, order, active_fault
            )

    def _register_effect(
        self,
        target: tuple[int, str, str | None],
        effect: schema.Effect,
        amount: int | None,
        order: int,
        active_fault: _ActiveFault,
    ) -> None:
        # A callback's fault has no effect if it targets a loop or topic that its node lacks.
        if effects := self._effects_by_target.get(target):
            heap = effects.drops if effect.drop else effects.modifications
            heapq.heappush(heap, (order, effect.drop or effect.count, amount or 0, active_fault))

    def _build_node_slots(self, index: int) -> list[_Slot]:
        node = self.graph.nodes[index]

        def get_effects(operation: str, topic: str | None = None) -> _PendingEffects:
            return self._effects_by_target.setdefault((index, operation, topic), _PendingEffects())

        def compile_callback(callback: schema.Callback | None) -> _Callback | None:
            if callback is None:
                return None
            entries = [
                (
                    entry.topic,
                    get_effects("publish", entry.topic),
                    self._subscriber_slots.get(entry.topic, []),
                    *_get_sampling_parameters(entry.value_range),
                    *_get_sampling_parameters(entry.delay_range),
                )
                for entry in callback.publish
            ]
            return _Callback(entries, callback.fault)

        slots = []
        if loop := node.loop:
            loop_callback = compile_callback(loop.callback)
            slots.append(
                _Slot(_LOOP, index, None, loop.period, loop_callback, effects=get_effects("loop"))
            )
        for subscription in node.subscribe:
            delivery = _Slot(
                _DELIVERY,
                index,
                subscription.topic,
                callback=compile_callback(subscription.nominal_callback),
                on_invalid=compile_callback(subscription.invalid_input_callback),
                valid_range=subscription.valid_range,
                effects=get_effects("receive", subscription.topic),
            )
            slots.append(delivery)
            if subscription.watchdog:
                lost_callback = compile_callback(subscription.lost_input_callback)
                slots.append(
                    _Slot(
                        _WATCHDOG,
                        index,
                        subscription.topic,
                        subscription.watchdog,
                        lost_callback,
                        watchdog=delivery.watchdog,
                    )
                )
        return sorted(slots, key=lambda slot: (slot.kind, slot.topic or ""))

    def _make_backlog_error(self, node: int, time: int) -> InputError:
        return InputError(
            f"at time {time}, more than {MAX_BACKLOG:,} messages are queued, which is the "
            f"limit; check for a cycle that multiplies them near {self.graph.nodes[node].name}"
        )


def _get_sampling_parameters(bounds: tuple[int, int]) -> tuple[int, int, int]:
    """Return the minimum, span and bit count for sampling from the inclusive `bounds`."""
    span = bounds[1] - bounds[0] + 1
    return bounds[0], span, span.bit_length()


def _consume_effect(effects: _EffectHeap, time: int) -> int | None:
    """Use the oldest unfinished effect once, and return its delay or value, if any."""
    while effects:
        _, limit, amount, active_fault = effects[0]
        if active_fault.is_finished or active_fault.use_count >= limit:
            heapq.heappop(effects)
            continue
        active_fault.use_count += 1
        active_fault.is_finished = active_fault.use_count >= limit
        if active_fault.first_effect_time is None:
            active_fault.first_effect_time = time
        return amount
    return None
