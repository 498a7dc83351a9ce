package aws

import (
	"context"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/spelling"
)

// shortestVersionID tells a version's ID from a staging label.
const shortestVersionID = 32

var (
	// Secrets that AWS services manage have a "!", as in rds!db-1. At the start it would negate a listing's filter.
	isSecretName = spelling.Of(`[\w/+=.@-][\w/+=.@!-]*`, 512)
	isVersion    = spelling.Of(`[\w.-]*`, 100)
	// AWS has no error code for this, and has worded it in several ways.
	deletedPattern = regexp.MustCompile(`(marked|scheduled) (for deletion|deleted)|was deleted`)
)

// CheckSecretName refuses what is not a plain name in Secrets Manager.
func CheckSecretName(path string) error {
	if !isSecretName(path) {
		return providers.Errorf(providers.Invalid,
			"%q is not a Secrets Manager name: use the name, not an ARN, in up to 512 letters, digits and /_+=.@-; another account or region is another source", path)
	}
	return nil
}

type secretsManager struct {
	*identity
	client *secretsmanager.Client
}

// NewSecretsManager returns a provider for Secrets Manager in one region.
func NewSecretsManager(ctx context.Context, settings *v1alpha1.AWSStore, secrets providers.Credentials) (providers.Provider, error) {
	id, err := newIdentity(ctx, settings, secrets)
	if err != nil {
		return nil, err
	}
	return &secretsManager{id, secretsmanager.New(secretsmanager.Options{
		Region: settings.Region, BaseEndpoint: optional(string(settings.Endpoint)), HTTPClient: id.http, Retryer: aws.NopRetryer{},
	})}, nil
}

func (s *secretsManager) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if !isVersion(request.Version) {
		return providers.Secret{}, providers.Errorf(providers.Invalid, "%q is not a version: use a version's ID, or a label such as AWSPREVIOUS", request.Version)
	}
	output, err := s.get(ctx, request)
	if err != nil {
		return providers.Secret{}, readFailure(request, err)
	}
	secret := providers.Secret{Data: output.SecretBinary, Version: aws.ToString(output.VersionId)}
	if output.SecretString != nil {
		secret.Data = providers.Bytes(*output.SecretString)
	}
	switch {
	case output.Name == nil || secret.Data == nil:
		return providers.Secret{}, secretsManagerPeer.Garbled()
	case *output.Name != request.Path:
		return providers.Secret{}, providers.Errorf(providers.Invalid, "AWS takes %q for a secret of another name: use the exact name, without an ARN's suffix", request.Path)
	}
	return secret.WithinLimit(request.Path)
}

func (s *secretsManager) get(ctx context.Context, request providers.Request) (output *secretsmanager.GetSecretValueOutput, err error) {
	input := &secretsmanager.GetSecretValueInput{SecretId: &request.Path}
	if len(request.Version) >= shortestVersionID {
		input.VersionId = &request.Version
	} else {
		input.VersionStage = optional(request.Version)
	}
	err = s.as(ctx, request, func(caller aws.CredentialsProvider) (err error) {
		output, err = s.client.GetSecretValue(ctx, input, func(o *secretsmanager.Options) { o.Credentials = caller })
		return err
	})
	return output, err
}

func readFailure(request providers.Request, err error) error {
	name, who := request.Path, sessions.Who(request)
	switch code := errorCode(err); {
	case code == "ResourceNotFoundException":
		return providers.Errorf(providers.NotFound, "AWS Secrets Manager has no secret %q, or not that version of it: check the name and the source's region", name)
	case code == "InvalidRequestException" && deletedPattern.MatchString(err.Error()):
		return providers.Errorf(providers.NotFound, "%q is scheduled for deletion in AWS Secrets Manager: restore it", name)
	case code == "DecryptionFailure":
		return providers.Errorf(providers.Denied, "AWS cannot decrypt %q: check that its KMS key is enabled, and allow %s kms:Decrypt", name, who)
	case isDenial(err):
		return providers.Errorf(providers.Denied,
			"AWS denies %s %q, which may also not exist: allow secretsmanager:GetSecretValue, and kms:Decrypt if it has its own key", who, name)
	}
	return classify(secretsManagerPeer, err)
}

func (s *secretsManager) List(ctx context.Context, request providers.Request) ([]string, error) {
	input := &secretsmanager.ListSecretsInput{MaxResults: new(int32(100))}
	if request.Path != "" {
		input.Filters = []types.Filter{{Key: types.FilterNameStringTypeName, Values: []string{request.Path + "/"}}}
	}
	return providers.ListPages(request.Path, func(token string) (names []string, next string, err error) {
		input.NextToken = optional(token)
		err = s.as(ctx, request, func(caller aws.CredentialsProvider) error {
			page, err := s.client.ListSecrets(ctx, input, func(o *secretsmanager.Options) { o.Credentials = caller })
			if err != nil {
				return err
			}
			for _, secret := range page.SecretList {
				if secret.DeletedDate == nil {
					names = append(names, aws.ToString(secret.Name))
				}
			}
			next = aws.ToString(page.NextToken)
			return nil
		})
		if isDenial(err) {
			return nil, "", providers.Errorf(providers.Denied, "AWS denies %s a listing: allow secretsmanager:ListSecrets, or name each secret", sessions.Who(request))
		}
		return names, next, classify(secretsManagerPeer, err)
	})
}

func (s *secretsManager) Check(ctx context.Context) error {
	return s.check(ctx, secretsManagerPeer, func(caller aws.CredentialsProvider) error {
		input := &secretsmanager.GetSecretValueInput{SecretId: new(providers.ProbeName)}
		_, err := s.client.GetSecretValue(ctx, input, func(o *secretsmanager.Options) { o.Credentials = caller })
		return err
	})
}
