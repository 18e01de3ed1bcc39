"""What operators see: metrics, the ops port and logs."""
