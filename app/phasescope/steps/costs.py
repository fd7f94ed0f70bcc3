from phasescope.steps.sample import ShownCosts

StepCosts = ShownCosts
