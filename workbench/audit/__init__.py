"""The audit, which tries every defence against every thief through the real service.

Start at `runner`. It loads the `inputs`, has the `planner` list the `steps` of the `plan`, and runs
them. Each step stores one of the `measurements`, and the results become the `records`, the
`recommendation` and the `report`.
"""
