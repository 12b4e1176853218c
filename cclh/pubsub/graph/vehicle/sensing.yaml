# Sensors and radios. Each publishes at its own rate.
nodes:
  - name: front_camera
    loop:
      period: 5
      callback:
        publish:
          - {topic: front_image, value_range: [0, 255], delay_range: [1, 2]}

  - name: rear_camera
    loop:
      period: 10
      callback:
        publish:
          - {topic: rear_image, value_range: [0, 255], delay_range: [1, 2]}

  - name: roof_lidar
    loop:
      period: 10
      callback:
        publish:
          - {topic: roof_scan, value_range: [0, 200], delay_range: [1, 3]}

  - name: bumper_lidar
    loop:
      period: 10
      callback:
        publish:
          - {topic: bumper_scan, value_range: [0, 60], delay_range: [1, 2]}

  - name: front_radar
    loop:
      period: 5
      callback:
        publish:
          - {topic: front_echoes, value_range: [0, 64], delay_range: [0, 1]}

  - name: corner_radar
    loop:
      period: 10
      callback:
        publish:
          - {topic: corner_echoes, value_range: [0, 32], delay_range: [0, 1]}

  - name: sonar_ring
    loop:
      period: 20
      callback:
        publish:
          - {topic: sonar_ranges, value_range: [0, 8], delay_range: [0, 1]}

  - name: gnss_receiver
    loop:
      period: 20
      callback:
        publish:
          - {topic: gnss_fix, value_range: [4, 24], delay_range: [1, 3]}

  - name: inertial_unit
    loop:
      period: 4
      callback:
        publish:
          - {topic: body_rates, value_range: [-50, 50], delay_range: [0, 1]}

  - name: wheel_encoders
    loop:
      period: 4
      callback:
        publish:
          - {topic: wheel_ticks, value_range: [0, 400], delay_range: [0, 1]}

  - name: roadside_radio
    loop:
      period: 25
      callback:
        publish:
          - {topic: signal_phases, value_range: [0, 7], delay_range: [1, 4]}
