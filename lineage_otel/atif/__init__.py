"""Sessions as trajectories in the Agent Trajectory Interchange Format."""
