inject_to: gnss_receiver
inject_at: 300
affect_loop: {drop: 15}
