"""Language models: LSTM checkpoints, and Hugging Face Transformers."""
