"""The native wheel: functions that change the master itself. Each class adds its own to `Functions`."""
