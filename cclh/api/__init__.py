"""The types of the custom resources and of a diagnosis. They depend only on pydantic."""
