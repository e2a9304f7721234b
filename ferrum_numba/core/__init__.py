"""What every operation shares: array kinds, devices, the back-end registry and the plan cache."""
