import pytest

from lab.scenarios.traffic import Outcome, has_effect

FAST, SLOW, FAILED = Outcome(0, 0.01, True), Outcome(0, 0.5, True), Outcome(0, 0.01, False)


@pytest.mark.parametrize(
    ("before", "after", "expected_effects"),
    [
        ([FAST] * 9, [FAST] * 9, {"succeed"}),
        ([FAST] * 9, [FAST] * 8 + [FAILED], {"succeed"}),
        ([FAST] * 9, [FAST, FAST, FAILED] * 3, {"fail"}),
        ([FAST] * 9, [FAST] * 5 + [SLOW] * 4, {"slow", "succeed"}),
        ([FAILED] * 9, [FAILED] * 9, set()),
        ([FAST] * 9, [], set()),
    ],
)
def test_effect_needs_a_healthy_baseline_and_several_requests(before, after, expected_effects):
    effects = {
        effect for effect in ("fail", "slow", "succeed") if has_effect(effect, before, after)
    }
    assert effects == expected_effects
