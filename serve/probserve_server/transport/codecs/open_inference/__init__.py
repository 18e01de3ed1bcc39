"""The Open Inference Protocol, as an adapter over the path that every call takes."""
