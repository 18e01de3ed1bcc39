"""Language models: projected LSTM layers under a full softmax."""
