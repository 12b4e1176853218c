"""The pydantic base classes of resources and of settings."""

import pydantic
from pydantic.alias_generators import to_camel


class ApiModel(pydantic.BaseModel):
    """A model that serializes with camelCase keys and rejects unknown fields."""

    model_config = pydantic.ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
    )


class SettingsModel(pydantic.BaseModel):
    """Base class of immutable settings with camelCase keys. Unknown keys are rejected."""

    model_config = pydantic.ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        hide_input_in_errors=True,
    )
