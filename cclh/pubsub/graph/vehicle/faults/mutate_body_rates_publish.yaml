inject_to: inertial_unit
inject_at: 300
affect_publish: {topic: body_rates, value: 32767, count: 50}
