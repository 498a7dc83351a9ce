// Package awstest runs moto's server in place of AWS. It needs moto_server on PATH.
package awstest

import (
	"errors"
	"net"
	"strconv"
	"testing"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/require"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers/providertest"
)

const region = "eu-west-1"

// Moto is a moto server behind a providertest.Server.
type Moto struct {
	*providertest.Server

	// Direct is moto's own address, and the two clients call it.
	Direct         string
	SecretsManager *secretsmanager.Client
	ParameterStore *ssm.Client
}

// Start runs moto until the test ends, and serves it at address.
func Start(t testing.TB, address string) *Moto {
	t.Helper()
	private := providertest.FreeAddress(t, providertest.Loopback)
	host, port, err := net.SplitHostPort(private)
	require.NoError(t, err)
	direct := "http://" + private
	providertest.StartProgram(t, direct+"/moto-api/", "moto_server", "-H", host, "-p", port)
	config := admin(direct)
	return &Moto{
		Server: providertest.Serve(t, address, providertest.Proxy(t, direct)),
		Direct: direct, SecretsManager: secretsmanager.NewFromConfig(config), ParameterStore: ssm.NewFromConfig(config),
	}
}

func admin(endpoint string) aws.Config {
	return aws.Config{Region: region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("admin", "admin", "")}
}

// As returns the same moto, with clients that are in the account of a role.
func (m *Moto) As(role string) *Moto {
	config := admin(m.Direct)
	config.Credentials = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), role)
	return &Moto{Server: m.Server, Direct: m.Direct, SecretsManager: secretsmanager.NewFromConfig(config), ParameterStore: ssm.NewFromConfig(config)}
}

// Settings point either AWS store here, with the credentials in the Secret of that name.
func (m *Moto) Settings(secretName string) *v1alpha1.AWSStore {
	return &v1alpha1.AWSStore{
		Region: region, Endpoint: m.URL, STSEndpoint: m.URL, CABundle: m.CABundle,
		Auth: v1alpha1.AWSAuth{SecretRef: &v1alpha1.SecretRef{Name: secretName}},
	}
}

// Credentials is the data of that Secret.
func (*Moto) Credentials() map[string]string {
	return map[string]string{"AWS_ACCESS_KEY_ID": "AKIASOURCE", "AWS_SECRET_ACCESS_KEY": providertest.Canary}
}

// PutSecret creates or changes a secret, as binary if it is not text, and returns the version's ID.
func (m *Moto) PutSecret(t testing.TB, name string, value []byte) string {
	t.Helper()
	_, err := m.SecretsManager.CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: &name})
	if _, exists := errors.AsType[*types.ResourceExistsException](err); !exists {
		require.NoError(t, err)
	}
	input := &secretsmanager.PutSecretValueInput{SecretId: &name, SecretBinary: value}
	if utf8.Valid(value) {
		input.SecretString, input.SecretBinary = new(string(value)), nil
	}
	output, err := m.SecretsManager.PutSecretValue(t.Context(), input)
	require.NoError(t, err)
	return *output.VersionId
}

// PutParameter creates or changes a SecureString, and returns its version.
func (m *Moto) PutParameter(t testing.TB, name string, value []byte) string {
	t.Helper()
	output, err := m.ParameterStore.PutParameter(t.Context(), &ssm.PutParameterInput{
		Name: &name, Value: new(string(value)), Type: ssmtypes.ParameterTypeSecureString, Overwrite: new(true),
	})
	require.NoError(t, err)
	return strconv.FormatInt(output.Version, 10)
}
