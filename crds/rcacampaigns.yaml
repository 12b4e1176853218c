# Made by charts/generate.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rcacampaigns.cclh.dev
spec:
  group: cclh.dev
  scope: Namespaced
  names:
    kind: RCACampaign
    plural: rcacampaigns
    singular: rcacampaign
    shortNames:
    - rcac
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
    - name: Progress
      type: string
      jsonPath: .status.progress
      priority: 0
    - name: Stored
      type: integer
      jsonPath: .status.stored
      priority: 0
    - name: Left
      type: string
      jsonPath: .status.timeLeft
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
        description: Breaks pods of its namespace through Chaos Mesh, and stores labelled
          cases.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which faults to run on which pods. Empty means each usual
              fault on each pod here.
            type: object
            properties:
              selector:
                description: 'The pods to break, written as for kubectl -l. Default:
                  all in the namespace.'
                type: string
                maxLength: 1024
              faults:
                description: 'The faults to run on each pod. Default: all but disk.'
                type: array
                items:
                  type: string
                  enum:
                  - cpu
                  - memory
                  - network-delay
                  - network-loss
                  - network-corrupt
                  - pod-failure
                  - container-kill
                  - pod-kill
                  - disk
                maxItems: 9
                minItems: 1
                x-kubernetes-list-type: set
              intensities:
                description: 'Each fault that has an intensity runs at each of these.
                  Default: medium.'
                type: array
                items:
                  type: string
                  enum:
                  - low
                  - medium
                  - high
                maxItems: 3
                minItems: 1
                x-kubernetes-list-type: set
              maxIntensity:
                description: 'A fault with no effect is run again harder, up to this.
                  Default: high.'
                type: string
                enum:
                - low
                - medium
                - high
              requireImpact:
                description: Count a fault as having no effect unless requests were
                  slower or failed.
                type: boolean
              repeats:
                description: 'How often to run each. Default: 1.'
                type: integer
                maximum: 100
                minimum: 1
              maxFaults:
                description: Plan no more faults than this, spread evenly over types
                  and pods.
                type: integer
                maximum: 1000
                minimum: 1
              healthyEvery:
                description: 'A healthy window is stored first, and after this many
                  faults. Default: 4.'
                type: integer
                maximum: 1000
                minimum: 1
              volumePath:
                description: 'For the fault disk: where the volume to slow down is
                  mounted.'
                type: string
                maxLength: 1024
                pattern: ^/
              timings:
                description: How long each part takes.
                type: object
                properties:
                  baselineSeconds:
                    description: 'The calm that precedes each fault. Default: 300.'
                    type: integer
                    maximum: 3600
                    minimum: 10
                  faultSeconds:
                    description: 'How long each fault lasts. Default: 120.'
                    type: integer
                    maximum: 1800
                    minimum: 10
                  settleSeconds:
                    description: 'The least time from a fault''s end to the next baseline.
                      It must let the fault''s last metrics and spans arrive. Default:
                      60.'
                    type: integer
                    maximum: 1800
                    minimum: 1
                  recoverySeconds:
                    description: 'How long a pod may take to recover before the campaign
                      stops. Default: 600.'
                    type: integer
                    maximum: 3600
                    minimum: 10
              abortQuery:
                description: 'PromQL, as in an alert rule: once it returns a series,
                  the fault is removed and the campaign stops. $scope stands for the
                  matchers of this namespace.'
                type: string
                maxLength: 4096
                minLength: 1
              dryRun:
                description: While true, only the plan is shown.
                type: boolean
              suspend:
                description: While true, no fault runs.
                type: boolean
            x-kubernetes-validations:
            - message: the fault disk needs volumePath
              rule: '!has(self.faults) || !(''disk'' in self.faults) || has(self.volumePath)'
            default: {}
          status:
            description: The plan, and how far it has got.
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
              progress:
                description: Cases done, out of those planned.
                type: string
              stored:
                description: How many cases are stored.
                type: integer
              setAside:
                description: How many cases were set aside.
                type: integer
              timeLeft:
                description: The least time that the rest can take.
                type: string
              plan:
                description: What the cases were planned for.
                type: object
                properties:
                  id:
                    description: It is part of the names of this plan's faults and
                      cases.
                    type: string
                  digest:
                    description: A digest of the spec. When it changes, a new plan
                      is made.
                    type: string
                required:
                - id
                - digest
              calmSince:
                description: When the baseline began.
                type: string
                format: date-time
              attempt:
                description: The attempt that is under way.
                type: object
                properties:
                  case:
                    description: Its place in the list of cases, from 0.
                    type: integer
                  step:
                    description: How far it is.
                    type: string
                    enum:
                    - Requested
                    - Injecting
                    - Collecting
                    - Recovering
                  since:
                    description: When that step began.
                    type: string
                    format: date-time
                  start:
                    description: When its baseline began.
                    type: string
                    format: date-time
                  onset:
                    description: When its fault began, or was asked for.
                    type: string
                    format: date-time
                  end:
                    description: When its fault ended, or is due to.
                    type: string
                    format: date-time
                  chaos:
                    description: The name of its Chaos Mesh object.
                    type: string
                  readyPods:
                    description: How many of the workload's pods were ready.
                    type: integer
                  symptom:
                    description: What has to go back to normal.
                    type: object
                    properties:
                      signal:
                        description: The series that showed the fault best.
                        type: string
                      before:
                        description: Its mean in the baseline.
                        type: number
                      after:
                        description: Its mean in the fault.
                        type: number
                    required:
                    - signal
                    - before
                    - after
                required:
                - case
                - step
                - since
                - start
                - onset
                - end
              quiet:
                description: Alerts that start in this period open no incident.
                type: object
                properties:
                  start:
                    description: Its first moment.
                    type: string
                    format: date-time
                  end:
                    description: Its last moment.
                    type: string
                    format: date-time
                required:
                - start
                - end
              cases:
                description: The plan, in order.
                type: array
                items:
                  type: object
                  properties:
                    fault:
                      description: Absent for a healthy window.
                      type: string
                      enum:
                      - cpu
                      - memory
                      - network-delay
                      - network-loss
                      - network-corrupt
                      - pod-failure
                      - container-kill
                      - pod-kill
                      - disk
                    pod:
                      description: The target, or the pod that replaced it.
                      type: string
                    workload:
                      description: What the pod belongs to.
                      type: string
                    intensity:
                      description: That of the latest attempt.
                      type: string
                      enum:
                      - low
                      - medium
                      - high
                    state:
                      description: Only a stored case is trained on.
                      type: string
                      enum:
                      - Pending
                      - Stored
                      - SetAside
                    attempts:
                      description: How many attempts were begun.
                      type: integer
                    appliedAt:
                      description: From Chaos Mesh's record.
                      type: string
                      format: date-time
                    recoveredAt:
                      description: From Chaos Mesh's record. A kill has none.
                      type: string
                      format: date-time
                    note:
                      description: Its effect, or why it was set aside.
                      type: string
            default:
              observedGeneration: -1
