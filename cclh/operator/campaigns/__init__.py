"""The RCACampaign controller: labeled cases from Chaos Mesh faults, injected or observed."""
