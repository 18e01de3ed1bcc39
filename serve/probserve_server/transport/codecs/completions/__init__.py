"""OpenAI's completions: a request as a Score and a Sample, and their results as choices."""
