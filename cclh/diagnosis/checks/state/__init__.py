"""Views of object state that the checks of several stages share."""
