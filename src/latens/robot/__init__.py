"""Where a robot is: on a grid map, or among landmarks."""

from latens.robot.grid import GridRobot
from latens.robot.maps import GridMap

__all__ = ["GridMap", "GridRobot"]
