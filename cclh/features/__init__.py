"""Feature extraction: from a snapshot's tables to per-vertex model inputs.

There are three stages. Signals are time series and counts, and need no onset. The analysis compares
them with their baseline before the onset. The inputs arrange the results for a network.

The shipped model was trained with the thresholds and weights in this package, so a change to one
changes its inputs. Those marked as guesses were not fitted, although the development cases of
docs/explanation/accuracy.md guided the design of the features.
"""
