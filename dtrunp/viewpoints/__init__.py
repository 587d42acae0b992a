"""IDyOM's viewpoints: derived note attributes that PPM predicts."""
