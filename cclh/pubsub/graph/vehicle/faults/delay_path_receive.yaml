inject_to: speed_profiler
inject_at: 300
affect_receive: {topic: path, delay: 80, count: 40}
