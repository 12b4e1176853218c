# The lab's long campaign. record_campaign.py runs it in each of six shops.
apiVersion: cclh.dev/v1alpha1
kind: RCACampaign
metadata:
  name: long
spec:
  selector: app!=load
  maxFaults: 16
  healthyEvery: 8
  timings: {baselineSeconds: 60, faultSeconds: 45, settleSeconds: 15, recoverySeconds: 300}
