goal: Get the unit conversions right
plan: PLAN.md
agent: {command: python3 -B repair_agent.py $SUPERVISOR_TASK_ID.py}
check: python3 -B -m unittest
parallel: 2
branch: conversions
