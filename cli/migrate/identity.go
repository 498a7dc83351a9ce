package migrate

import (
	"cmp"

	"github.com/keyferry/keyferry/api/v1alpha1"
)

// A cloudAccount is what a ServiceAccount's annotations say that it stands for.
type cloudAccount struct{ awsRole, gcpAccount, azureClient, azureTenant string }

func (c *conversion) learnAccount() {
	annotations := c.Get("metadata", "annotations").Texts()
	c.accounts[secretKey{cmp.Or(c.Namespace, c.DefaultNamespace), c.Name}] = cloudAccount{
		annotations["eks.amazonaws.com/role-arn"], annotations["iam.gke.io/gcp-service-account"],
		annotations["azure.workload.identity/client-id"], annotations["azure.workload.identity/tenant-id"],
	}
}

// An identity is a ServiceAccount of the reader's namespace, and the role that it takes. With none, keyferry reads as itself.
type identity struct{ serviceAccount, role string }

func (i identity) narrow(audience v1alpha1.AccessRule) v1alpha1.AccessRule {
	if i.serviceAccount != "" {
		audience.ServiceAccounts, audience.Identity, audience.Role = []string{i.serviceAccount}, v1alpha1.WorkloadIdentity, i.role
	}
	return audience
}

// nameServiceAccount takes the one that the Secret's reads were granted to.
func (c *conversion) nameServiceAccount(s *secret) {
	for _, g := range c.grants {
		for _, audience := range g.audiences {
			for _, name := range audience.ServiceAccounts {
				if s.ServiceAccountName = cmp.Or(s.ServiceAccountName, name); s.ServiceAccountName != name {
					c.fail(c.Node, "its stores read as different ServiceAccounts, and a SyncedSecret has one: give them the same, or split it")
				}
			}
		}
	}
}

// accountRef is how External Secrets Operator's stores name a ServiceAccount.
type accountRef struct {
	Name      string   `json:"name"`
	Namespace string   `json:"namespace"`
	Audiences []string `json:"audiences"`
}

// isReaders is false for a ClusterSecretStore's one ServiceAccount, which reads for every namespace.
func (s *storeConversion) isReaders(ref accountRef) bool {
	return ref.Name != "" && (s.Kind == "SecretStore" || ref.Namespace == "")
}

// cloudAccount finds a SecretStore's ServiceAccount among the manifests.
func (s *storeConversion) cloudAccount(ref accountRef) (account cloudAccount, found bool) {
	if ref.Name == "" || s.Kind != "SecretStore" {
		return account, false
	}
	if account, found = s.accounts[secretKey{s.namespace(), ref.Name}]; !found {
		s.note("to keep reading as a SecretStore's own ServiceAccount, add that with -f: its annotations name its role")
	}
	return account, found
}
