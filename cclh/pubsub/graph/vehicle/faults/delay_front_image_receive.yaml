inject_to: front_rectifier
inject_at: 300
affect_receive: {topic: front_image, delay: 100, count: 60}
