"""Where a robot is: on a grid map, or among landmarks."""
