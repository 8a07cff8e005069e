# Values for prometheus-adapter's chart. Autoscalers then use the metric as in hpa.yaml.
rules:
  custom:
    - seriesQuery: 'rampmeter_warm_cpu_utilization{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: warm_cpu_utilization}
      # Two replicas can both have the series for a moment, when the leader changes.
      metricsQuery: 'max(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)'
