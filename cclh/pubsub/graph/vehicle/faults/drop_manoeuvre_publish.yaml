inject_to: behaviour_arbiter
inject_at: 300
affect_publish: {topic: manoeuvre, drop: 12}
