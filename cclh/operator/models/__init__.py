"""The RCAModel controller: trains a model in a Job, and promotes it if it scores better."""
