"""TensorFlow execution: devices, threads, prebuilt programs and the request counter."""
