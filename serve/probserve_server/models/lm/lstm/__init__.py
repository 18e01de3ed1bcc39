"""The LSTM over words."""
