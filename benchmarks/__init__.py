"""`make bench`: probserve beside its peers, and a full-size language model."""
