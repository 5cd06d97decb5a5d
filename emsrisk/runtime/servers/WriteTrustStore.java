import java.security.KeyStore;
import java.security.cert.CertificateFactory;

/**
 * Writes the PEM certificates in the file {@code arguments[0]} to a JKS trust store at
 * {@code arguments[1]}. Java reads a JKS trust store without a password.
 */
void main(String[] arguments) throws Exception {
    var trustStore = KeyStore.getInstance("JKS");
    trustStore.load(null, null);
    try (var input = Files.newInputStream(Path.of(arguments[0]))) {
        for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(input)) {
            trustStore.setCertificateEntry("certificate-" + trustStore.size(), certificate);
        }
    }
    try (var output = Files.newOutputStream(Path.of(arguments[1]))) {
        trustStore.store(output, new char[0]);
    }
}
