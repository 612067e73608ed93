"""What can fill a method's classification slot, and distillation."""
