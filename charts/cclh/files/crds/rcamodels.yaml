# Made by charts/generate.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rcamodels.cclh.dev
spec:
  group: cclh.dev
  scope: Namespaced
  names:
    kind: RCAModel
    plural: rcamodels
    singular: rcamodel
    shortNames:
    - rcam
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
    - name: Promotion
      type: string
      jsonPath: .status.conditions[?(@.type=="Promoted")].reason
      priority: 0
    - name: Serving
      type: string
      jsonPath: .status.conditions[?(@.type=="Serving")].status
      priority: 0
    - name: HR@1
      type: number
      jsonPath: .status.comparison.new.hr1
      priority: 0
    - name: Against
      type: number
      jsonPath: .status.comparison.current.hr1
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Model
      type: string
      jsonPath: .status.model
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Trains a model on its namespace's labelled cases, which takes
          over if better.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to learn from. Empty means every labelled case of this
              namespace.
            type: object
            properties:
              datasets:
                description: Names of RCACampaigns of this namespace, incidents, or
                  observed.
                type: array
                items:
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                maxItems: 64
                x-kubernetes-list-type: set
              preset:
                description: The paper preset starts from random weights unless from
                  is set.
                type: string
                enum:
                - default
                - paper
              from:
                description: 'The model to start from, named as in an incident. Default:
                  shipped.'
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              epochs:
                description: 'The most passes. Default: by the number of cases.'
                type: integer
                maximum: 1000
                minimum: 1
              seed:
                description: 'Default: 0.'
                type: integer
                maximum: 2147483647
                minimum: 0
              sha256:
                description: Train nothing, and wait for an upload of the model file
                  with this checksum.
                type: string
                maxLength: 64
                pattern: ^[0-9a-fA-F]{64}$
              promotion:
                description: When it takes over; IfBetter by default. Never goes back
                  to the one before.
                type: string
                enum:
                - IfBetter
                - Always
                - Never
              suspend:
                description: While true, no Job runs. Training resumes afterwards.
                type: boolean
            x-kubernetes-validations:
            - message: only promotion and suspend can change; create another RCAModel
                to train anew
              rule: '(has(self.datasets) ? has(oldSelf.datasets) && self.datasets
                == oldSelf.datasets : !has(oldSelf.datasets)) && (has(self.preset)
                ? has(oldSelf.preset) && self.preset == oldSelf.preset : !has(oldSelf.preset))
                && (has(self.from) ? has(oldSelf.from) && self.from == oldSelf.from
                : !has(oldSelf.from)) && (has(self.epochs) ? has(oldSelf.epochs) &&
                self.epochs == oldSelf.epochs : !has(oldSelf.epochs)) && (has(self.seed)
                ? has(oldSelf.seed) && self.seed == oldSelf.seed : !has(oldSelf.seed))
                && (has(self.sha256) ? has(oldSelf.sha256) && self.sha256 == oldSelf.sha256
                : !has(oldSelf.sha256))'
            - message: sha256 names a finished model, so leave out preset, from, epochs,
                seed
              rule: '!has(self.sha256) || !(has(self.preset) || has(self.from) ||
                has(self.epochs) || has(self.seed))'
            default: {}
          status:
            description: How training stands, how the model scores, and whether it
              answers.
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
              model:
                description: Its name and digest, as incidents say it.
                type: string
              run:
                description: The Job's work, until it is done.
                type: object
                properties:
                  isPlanned:
                    description: Whether its cases have been chosen.
                    type: boolean
                  job:
                    description: Its Job, in the operator's namespace.
                    type: string
                  failures:
                    description: How many Jobs in a row failed with no progress.
                    type: integer
                  retryAt:
                    description: When the next Job is due.
                    type: string
                    format: date-time
              training:
                description: How far training came.
                type: object
                properties:
                  cases:
                    description: How many cases it learns from.
                    type: integer
                  epoch:
                    description: The last epoch that a checkpoint holds.
                    type: integer
                  epochs:
                    description: The most that there will be.
                    type: integer
                  resumedFrom:
                    description: The epoch after which the last Job took up the work.
                    type: integer
                required:
                - cases
                - epoch
                - epochs
              comparison:
                description: This model and the current one, on the same held-out
                  cases.
                type: object
                properties:
                  faults:
                    description: How many held-out faults both models answered.
                    type: integer
                  healthy:
                    description: How many held-out healthy windows both models answered.
                    type: integer
                  new:
                    description: This model.
                    type: object
                    properties:
                      model:
                        description: The model's name and digest.
                        type: string
                      failureTypes:
                        description: 'The types that it can name: its labels'' and
                          inherited ones.'
                        type: array
                        items:
                          type: string
                      hr1:
                        description: The share of faults whose first suspect is the
                          very culprit.
                        type: number
                      named:
                        description: The same, counting only the verdict CulpritFound.
                        type: number
                      f1:
                        description: The weighted F1 of the failure type.
                        type: number
                      falseAlarms:
                        description: The share of healthy windows in which a culprit
                          was named.
                        type: number
                      simulated:
                        description: Its scores on a fixed suite of simulated cases
                          of every type.
                        type: object
                        properties:
                          types:
                            description: The scores on each failure type.
                            type: array
                            items:
                              type: object
                              properties:
                                failureType:
                                  description: The simulated failure type.
                                  type: string
                                cases:
                                  description: How many cases of this type the suite
                                    has.
                                  type: integer
                                correct:
                                  description: In how many the first suspect's workload
                                    and type are right.
                                  type: integer
                                named:
                                  description: In how many the verdict CulpritFound
                                    has the right workload.
                                  type: integer
                              required:
                              - failureType
                              - cases
                              - correct
                              - named
                          healthy:
                            description: How many healthy windows the suite has.
                            type: integer
                          falseAlarms:
                            description: In how many of those the verdict is CulpritFound.
                            type: integer
                        required:
                        - types
                        - healthy
                        - falseAlarms
                    required:
                    - model
                  current:
                    description: The model that answered in the namespace at the time.
                    type: object
                    properties:
                      model:
                        description: The model's name and digest.
                        type: string
                      failureTypes:
                        description: 'The types that it can name: its labels'' and
                          inherited ones.'
                        type: array
                        items:
                          type: string
                      hr1:
                        description: The share of faults whose first suspect is the
                          very culprit.
                        type: number
                      named:
                        description: The same, counting only the verdict CulpritFound.
                        type: number
                      f1:
                        description: The weighted F1 of the failure type.
                        type: number
                      falseAlarms:
                        description: The share of healthy windows in which a culprit
                          was named.
                        type: number
                      simulated:
                        description: Its scores on a fixed suite of simulated cases
                          of every type.
                        type: object
                        properties:
                          types:
                            description: The scores on each failure type.
                            type: array
                            items:
                              type: object
                              properties:
                                failureType:
                                  description: The simulated failure type.
                                  type: string
                                cases:
                                  description: How many cases of this type the suite
                                    has.
                                  type: integer
                                correct:
                                  description: In how many the first suspect's workload
                                    and type are right.
                                  type: integer
                                named:
                                  description: In how many the verdict CulpritFound
                                    has the right workload.
                                  type: integer
                              required:
                              - failureType
                              - cases
                              - correct
                              - named
                          healthy:
                            description: How many healthy windows the suite has.
                            type: integer
                          falseAlarms:
                            description: In how many of those the verdict is CulpritFound.
                            type: integer
                        required:
                        - types
                        - healthy
                        - falseAlarms
                    required:
                    - model
                required:
                - faults
                - healthy
                - new
                - current
              decision:
                description: What came of spec.promotion.
                type: object
                properties:
                  promotion:
                    description: The value of spec.promotion that was acted on.
                    type: string
                    enum:
                    - IfBetter
                    - Always
                    - Never
                  promotedAt:
                    description: When it took over. The latest in a namespace answers.
                    type: string
                    format: date-time
                required:
                - promotion
              lastRerun:
                description: The value of the cclh.dev/rerun annotation that was taken
                  up.
                type: string
            default:
              observedGeneration: -1
