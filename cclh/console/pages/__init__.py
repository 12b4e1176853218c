"""The request handlers of the console, and the data that their templates show."""
