# Made by charts/generate.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rcamonitors.cclh.dev
spec:
  group: cclh.dev
  scope: Namespaced
  names:
    kind: RCAMonitor
    plural: rcamonitors
    singular: rcamonitor
    shortNames:
    - rcamon
    categories:
    - rca
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Firing
      type: integer
      jsonPath: .status.firing
      priority: 0
    - name: Looked
      type: date
      jsonPath: .status.lookedAt
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Watches its namespace, and opens an RCAIncident for each outage.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to watch. Empty means this namespace, from now on.
            type: object
            properties:
              intervalSeconds:
                description: The time between two looks; 10 if absent.
                type: integer
                maximum: 60
                minimum: 5
              selector:
                description: Watch only the pods that match, written as for kubectl
                  -l.
                type: string
                maxLength: 1024
              suspend:
                description: While true, nothing is watched.
                type: boolean
            default: {}
          status:
            description: Whether the namespace is being watched, and what was seen
              lately.
            type: object
            properties:
              observedGeneration:
                description: The last metadata.generation that the operator processed,
                  or -1 before the first reconciliation.
                type: integer
              conditions:
                description: The current conditions. Ready summarizes the state; Reconciling
                  and Stalled are present only while they are true.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: The type of the condition, such as Ready.
                      type: string
                    status:
                      description: 'The status of the condition: True, False or Unknown.'
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: A stable, machine-readable reason for the status,
                        in CamelCase.
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      type: string
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The metadata.generation for which the condition
                        was set.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                maxItems: 16
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lookedAt:
                description: When the last look succeeded, to within a minute.
                type: string
                format: date-time
              firing:
                description: How many alarms have no end yet.
                type: integer
              alarms:
                description: Those that fire, and those that ended in the last 15
                  minutes.
                type: array
                items:
                  type: object
                  properties:
                    suspect:
                      description: The workload, node or dependency that looked at
                        fault.
                      type: string
                    failureType:
                      description: How it seemed to fail.
                      type: string
                    onset:
                      description: When the fault began.
                      type: string
                      format: date-time
                    raisedAt:
                      description: When it was detected.
                      type: string
                      format: date-time
                    end:
                      description: When it last showed, once it is over.
                      type: string
                      format: date-time
                    sign:
                      description: The alarm lasts while this shows.
                      type: object
                      properties:
                        metric:
                          description: The metric's name.
                          type: string
                        entity:
                          description: The instance or workload on which it is measured.
                          type: string
                        peer:
                          description: The callee, if it is measured on calls.
                          type: string
                        threshold:
                          description: Halfway between its usual and its faulty value.
                          type: number
                        above:
                          description: Whether the faulty values lie above the threshold.
                          type: boolean
                        workload:
                          description: If `entity` is a pod that gets replaced, its
                            successors count.
                          type: string
                      required:
                      - metric
                      - entity
                      - threshold
                      - above
                    impact:
                      description: Error ratios and latencies that rose with it. It
                        also lasts until they fall.
                      type: array
                      items:
                        type: object
                        properties:
                          metric:
                            description: The metric's name.
                            type: string
                          entity:
                            description: The instance or workload on which it is measured.
                            type: string
                          peer:
                            description: The callee, if it is measured on calls.
                            type: string
                          threshold:
                            description: Halfway between its usual and its faulty
                              value.
                            type: number
                          above:
                            description: Whether the faulty values lie above the threshold.
                            type: boolean
                          workload:
                            description: If `entity` is a pod that gets replaced,
                              its successors count.
                            type: string
                        required:
                        - metric
                        - entity
                        - threshold
                        - above
                      maxItems: 3
                  required:
                  - suspect
                  - onset
                  - raisedAt
                maxItems: 20
            default:
              observedGeneration: -1
