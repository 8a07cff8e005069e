# Generated from crates/api/src/crd/profile.rs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: startprofiles.rampmeter.dev
spec:
  group: rampmeter.dev
  names:
    categories:
    - rampmeter
    kind: StartProfile
    plural: startprofiles
    singular: startprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.summary.cpu
      name: CPU
      type: string
    - jsonPath: .spec.summary.cpuAtMost
      name: At most
      type: string
    - jsonPath: .spec.summary.wait
      name: Wait
      type: string
    - jsonPath: .spec.summary.cores
      name: Cores
      type: string
    - jsonPath: .spec.summary.tail
      name: Tail
      type: string
    - jsonPath: .spec.summary.confidence
      name: Confidence
      type: string
    - jsonPath: .spec.summary.needs
      name: Needs
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What rampmeter has learned about one workload's starts. Delete it to have it
          learned afresh.
        properties:
          spec:
            properties:
              keepsOwnProbes:
                description: >-
                  A start has idled until its probes killed it, and the next one came up. The
                  workload's probes are then not lengthened.
                nullable: true
                type: boolean
              needs:
                description: >-
                  The workloads that turned Ready between this one's exits and its coming up. Its
                  pods are held until they are up.
                items:
                  properties:
                    id:
                      description: The first 16 hexadecimal digits of the SHA-256 of NAMESPACE/KIND/NAME.
                      type: string
                    tookMs:
                      description: How long it last took from its first pod to its first Ready one.
                      format: int64
                      type: integer
                    workload:
                      description: >-
                        Such as StatefulSet/db, for people. It is left out for a workload of another
                        namespace.
                      nullable: true
                      type: string
                  required:
                  - id
                  - tookMs
                  type: object
                maxItems: 32
                nullable: true
                type: array
              starts:
                description: The most recent starts, newest first. All else is worked out from them.
                items:
                  properties:
                    afterReadyCpuMs:
                      description: The further CPU time that it used in its first 40 s of being Ready.
                      format: int64
                      nullable: true
                      type: integer
                    killed:
                      description: Its probes killed it.
                      nullable: true
                      type: boolean
                    leastCpuMs:
                      description: The least CPU time that it can have taken.
                      format: int64
                      type: integer
                    measuredCpuMs:
                      description: The CPU time that it took, by the kubelet's counters.
                      format: int64
                      nullable: true
                      type: integer
                    millicores:
                      description: The most CPU that it was seen to use at once.
                      format: int64
                      nullable: true
                      type: integer
                    mostCpuMs:
                      description: The most. For a start that was killed it is an hour.
                      format: int64
                      type: integer
                    mostWaitMs:
                      description: The most that it can have waited in all.
                      format: int64
                      nullable: true
                      type: integer
                    nodeMillicores:
                      description: >-
                        The CPU that its node had for starts. A start that needs this for less than
                        half a second gets no waiter.
                      format: int64
                      nullable: true
                      type: integer
                    offeredCpuMs:
                      description: "Without counters: the CPU time that was there for it, which it may not have used. A start with neither figure is from an earlier release, and only a hint."
                      format: int64
                      nullable: true
                      type: integer
                    waitMs:
                      description: The time in which it waited before it began to compute.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - leastCpuMs
                  - mostCpuMs
                  type: object
                maxItems: 32
                type: array
              summary:
                description: For people. It is never read back.
                nullable: true
                properties:
                  confidence:
                    description: Low, Medium or High.
                    type: string
                  cores:
                    description: How many cores it can use, or - if that has not been seen.
                    type: string
                  cpu:
                    description: >-
                      The CPU time that one start takes. Where that was not measured, a bound such as
                      <=20s.
                    type: string
                  cpuAtMost:
                    description: The highest upper bound of its recent starts.
                    type: string
                  needs:
                    description: The workloads that its pods wait for.
                    nullable: true
                    type: string
                  tail:
                    description: >-
                      The CPU time that it burns after Ready and for how long, or - if that has not
                      been seen.
                    nullable: true
                    type: string
                  wait:
                    description: The time that it spends waiting instead.
                    type: string
                required:
                - confidence
                - cores
                - cpu
                - cpuAtMost
                - wait
                type: object
              tails:
                description: What the most recent pods burnt after Ready, newest first.
                items:
                  properties:
                    cpuMs:
                      description: The CPU time beyond what the pod used once it had settled.
                      format: int64
                      type: integer
                    lastsMs:
                      description: From Ready until it had settled.
                      format: int64
                      type: integer
                  required:
                  - cpuMs
                  - lastsMs
                  type: object
                maxItems: 32
                nullable: true
                type: array
              version:
                description: What the pods were like. For pods with other images, the profile is only a hint.
                properties:
                  images:
                    description: Those of the app containers, without their registries.
                    items:
                      type: string
                    type: array
                  limitMillicores:
                    description: The pod's CPU limit.
                    format: int64
                    nullable: true
                    type: integer
                  requestMillicores:
                    description: The pod's CPU request.
                    format: int64
                    type: integer
                required:
                - images
                - requestMillicores
                type: object
              workload:
                description: The workload that it tells of, and is deleted with.
                properties:
                  apiVersion:
                    description: Such as apps/v1.
                    type: string
                  kind:
                    description: Such as Deployment.
                    type: string
                  name:
                    description: Its name, in the profile's namespace.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                type: object
            required:
            - starts
            - version
            - workload
            type: object
        required:
        - spec
        title: StartProfile
        type: object
    served: true
    storage: true
