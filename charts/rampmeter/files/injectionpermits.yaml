# Generated from crates/api/src/crd/permit.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: injectionpermits.rampmeter.dev
spec:
  group: rampmeter.dev
  names:
    categories:
    - rampmeter
    kind: InjectionPermit
    plural: injectionpermits
    singular: injectionpermit
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Where a waiter may be added while no replica of rampmeter runs. The controller
          writes it.
        properties:
          spec:
            properties:
              architectures:
                description: The architectures that it has.
                items:
                  type: string
                type: array
              doubtedSince:
                description: >-
                  When the image failed beyond one namespace. No pod gets a waiter until that of
                  a later pod has run.
                nullable: true
                type: string
              foreignNodes:
                description: >-
                  The kinds of node that can't run the image. A pod that could land on one gets
                  no waiter.
                items:
                  properties:
                    labels:
                      additionalProperties:
                        type: string
                      description: Their labels for the operating system and the architecture.
                      type: object
                    lastSeen:
                      description: >-
                        To within a day. Nodes that are away for the night come back, so they are kept
                        for two weeks.
                      type: string
                    taints:
                      description: The keys of their lasting taints.
                      items:
                        type: string
                      type: array
                  required:
                  - labels
                  - lastSeen
                  - taints
                  type: object
                type: array
              image:
                description: An image that has been seen to run as a waiter.
                type: string
              namespaces:
                additionalProperties:
                  properties:
                    doubtedSince:
                      description: When the waiter was refused or failed here.
                      nullable: true
                      type: string
                    keepOwnProbes:
                      description: The workloads whose StartProfile has keepsOwnProbes, such as Deployment/web.
                      items:
                        type: string
                      type: array
                    minPatienceSeconds:
                      description: The longest minPatience of the StartPolicies that select all its pods.
                      format: int64
                      nullable: true
                      type: integer
                    serviceAccounts:
                      description: "With pull secrets: the service accounts whose pods have been accepted with them."
                      items:
                        type: string
                      type: array
                    ticket:
                      description: The first ticket of its pods.
                      type: string
                    uid:
                      description: A namespace that is made again has no permit.
                      type: string
                    withheld:
                      description: Why its pods get no waiter all the same.
                      nullable: true
                      type: string
                  required:
                  - ticket
                  - uid
                  type: object
                description: The namespaces where a waiter has run, by name.
                type: object
                x-kubernetes-map-type: atomic
              paused:
                description: Pacing is paused, so no pod gets a waiter.
                type: boolean
              pullSecrets:
                description: The pull secrets that go with it.
                items:
                  type: string
                type: array
            required:
            - architectures
            - foreignNodes
            - image
            - namespaces
            - paused
            - pullSecrets
            type: object
        required:
        - spec
        title: InjectionPermit
        type: object
    served: true
    storage: true
