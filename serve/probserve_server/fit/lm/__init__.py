"""Training a projected LSTM language model, by the recipe of rafaljozefowicz/lm."""
