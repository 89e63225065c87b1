package integration

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// serverBusy answers without reading the request's body.
var serverBusy = withHeader("X-Ms-Error-Code", "ServerBusy", reply(http.StatusServiceUnavailable, "application/xml",
	`<?xml version="1.0" encoding="utf-8"?><Error><Code>ServerBusy</Code><Message>The server is busy.</Message></Error>`))

func putBlob(ctx context.Context, httpClient *http.Client, url string, file io.ReadSeeker) error {
	options := azcore.ClientOptions{
		Transport: httpClient,
		Retry:     policy.RetryOptions{MaxRetries: -1}, // 0 means the default
	}
	pipeline := runtime.NewPipeline("integration", "v1.0.0", runtime.PipelineOptions{}, &options)
	req, err := runtime.NewRequest(ctx, http.MethodPut, url+"/container/blob")
	if err != nil {
		return err
	}
	if err := req.SetBody(streaming.NopCloser(file), "application/octet-stream"); err != nil {
		return err
	}
	resp, err := pipeline.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !runtime.HasStatusCode(resp, http.StatusCreated) {
		return runtime.NewResponseError(resp)
	}
	return nil
}

// azcore's GetBody rewinds the one reader that a refused attempt may still be sending.
func TestAzureUploadArrivesWholeAfterEarlyRefusals(t *testing.T) {
	data := randomBytes(32 << 20) // more than the sockets' buffers hold
	path := filepath.Join(t.TempDir(), "blob")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	api := serve(t, refuseFirst(2, serverBusy, expectUpload(t, data, http.StatusCreated)))

	require.NoError(t, putBlob(bounded(t), defaultClient(), api.url, file))
	assert.EqualValues(t, 3, api.requests.Load())
}

func TestOnlyRationRetriesAnAzureRequest(t *testing.T) {
	api := serve(t, serverBusy)
	err := putBlob(bounded(t), impatientClient(), api.url, strings.NewReader("content"))
	var refusal *azcore.ResponseError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "ServerBusy", refusal.ErrorCode)
	assert.EqualValues(t, fewAttempts, api.requests.Load())
}
