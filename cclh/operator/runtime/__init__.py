"""The controller runtime. It depends on no specific resource kind."""
