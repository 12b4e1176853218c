inject_to: cloud_clusterer
inject_at: 300
affect_publish: {topic: clusters, value: -1, count: 25}
