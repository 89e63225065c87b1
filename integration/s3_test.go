package integration

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var slowDown = reply(http.StatusServiceUnavailable, "application/xml",
	`<?xml version="1.0" encoding="UTF-8"?><Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>`)

func s3Client(httpClient *http.Client, url string) *s3.Client {
	useRation := func(o *s3.Options) {
		o.HTTPClient = httpClient
		o.Retryer = aws.NopRetryer{}
	}
	return s3.New(s3.Options{
		Region:       "us-east-1",
		BaseEndpoint: &url,
		UsePathStyle: true,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: dummySecret, SecretAccessKey: dummySecret}, nil
		}),
	}, useRation)
}

func getObject(ctx context.Context, client *s3.Client) ([]byte, error) {
	object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key")})
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

// putObject leaves retries to the SDK, whose requests have no GetBody.
func putObject(ctx context.Context, client *s3.Client, data []byte) error {
	input := &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), Body: bytes.NewReader(data)}
	_, err := client.PutObject(ctx, input, func(o *s3.Options) { o.Retryer = retry.NewStandard() })
	return err
}

func TestS3SlowDownIsRetried(t *testing.T) {
	api := serve(t, refuseFirst(2, slowDown, reply(http.StatusOK, "text/plain", "content")))
	content, err := getObject(bounded(t), s3Client(defaultClient(), api.url))
	require.NoError(t, err)
	assert.Equal(t, "content", string(content))
	assert.EqualValues(t, 3, api.requests.Load())
}

func TestOnlyRationRetriesAnS3Download(t *testing.T) {
	api := serve(t, slowDown)
	_, err := getObject(bounded(t), s3Client(impatientClient(), api.url))
	var refusal smithy.APIError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "SlowDown", refusal.ErrorCode(), "the SDK still reads the body that ration looked at")
	assert.EqualValues(t, fewAttempts, api.requests.Load())
}

func TestOnlyTheSDKRetriesAnS3Upload(t *testing.T) {
	t.Parallel()
	data := randomBytes(1 << 10)
	accept := expectUpload(t, data, http.StatusOK)
	api := serve(t, refuseFirst(1, slowDown, func(w http.ResponseWriter, r *http.Request) {
		assert.Contains(t, r.Header.Get("Amz-Sdk-Request"), "attempt=2")
		accept(w, r)
	}))
	require.NoError(t, putObject(bounded(t), s3Client(defaultClient(), api.url), data))
	assert.EqualValues(t, 2, api.requests.Load())
}
