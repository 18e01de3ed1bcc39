"""The containers that models come in, told apart and read as data, whatever the model."""
