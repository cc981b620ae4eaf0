"""Where a robot is: on a grid map, or among landmarks."""

from latens.robot.grid import GridRobot
from latens.robot.maps import GridMap
from latens.robot.monte_carlo import MonteCarloLocalizer

__all__ = ["GridMap", "GridRobot", "MonteCarloLocalizer"]
