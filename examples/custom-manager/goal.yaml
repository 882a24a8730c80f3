# Copy this folder, set SUPERVISOR_MODEL and its provider's key, then:
#   supervisor start goal.yaml
#   supervisor runs messages last --view
goal: Write the numbers 1 to 20 to numbers.txt, one a line. Add one number with each step.
check: seq 20 | diff - numbers.txt
agent:
  model: default
  conversation_manager:
    type: ./managers.py:RecentSteps
    params: {steps: 4}
breaker:
  token_budget: 200k
