"""One module per topic, each with a `measure_rows()`. `run` prints all rows as one table."""
