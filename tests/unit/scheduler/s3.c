#include <criterion/criterion.h>

#include "common/base/text.h"
#include "common/bundle/object.h"
#include "scheduler/shared/s3.h"

/* The worked example in Amazon's "Authenticating Requests: Using Query Parameters". */
Test(s3, a_url_is_signed_as_in_the_specification)
{
    const struct s3_signer signer = {"https", "examplebucket.s3.amazonaws.com", "us-east-1",
                                     "AKIAIOSFODNN7EXAMPLE",
                                     "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    auto_free char *url = s3_sign(&signer, "GET", "/test.txt", 1369353600, 86400);
    cr_assert(text_ends_with(url, "&X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265"
                                  "957d157751f604d404"),
              "%s", url);
}

Test(s3, an_endpoint_is_taken_apart_or_refused)
{
    const struct {
        const char *text, *host;
        int port;
    } good[] = {
        {"https://s3.example.com", "s3.example.com", 443},
        {"http://10.0.0.1:9000/", "10.0.0.1", 9000},
        {"http://[::1]", "::1", 80},
        {"https://[fd00::2]:8443", "fd00::2", 8443},
    };
    struct object_url url;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        cr_assert(s3_check_endpoint(good[i].text, NULL), "%s", good[i].text);
        cr_assert(object_parse_url(good[i].text, &url, NULL));
        cr_assert(text_equal(url.host, good[i].host) && url.port == good[i].port);
    }
    const char *const bad[] = {"",           "s3.example.com", "ftp://a",         "http://",
                               "http://:80", "http://a:",      "http://a:70000",  "http://[::1",
                               "http://a b", "http://me:pw@a", "http://a/bucket", "http://a?x"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        cr_assert_not(s3_check_endpoint(bad[i], NULL), "%s", bad[i]);
}
