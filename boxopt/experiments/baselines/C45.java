import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.StringReader;
import weka.classifiers.trees.J48;
import weka.core.Instances;
import weka.core.Version;

/** Fits J48 to each ARFF table that c45.py sends, and classifies the rows whose class is missing. */
public class C45 {
    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        answer("weka " + Version.VERSION + "\njava " + System.getProperty("java.version"));
        for (String count; (count = input.readLine()) != null; ) {
            StringBuilder arff = new StringBuilder();
            for (int left = Integer.parseInt(count); left > 0; left--) {
                arff.append(input.readLine()).append('\n');
            }
            Instances table = new Instances(new StringReader(arff.toString()));
            table.setClassIndex(table.numAttributes() - 1);
            Instances train = new Instances(table);
            train.deleteWithMissingClass();

            J48 tree = new J48();
            long began = System.nanoTime();
            tree.buildClassifier(train);
            double seconds = (System.nanoTime() - began) / 1e9;

            StringBuilder flags = new StringBuilder();
            for (int row = train.numInstances(); row < table.numInstances(); row++) {
                flags.append((int) tree.classifyInstance(table.instance(row)));
            }
            answer(seconds + "\n" + flags + "\n" + tree);
        }
    }

    private static void answer(String text) {
        System.out.print("\nBEGIN\n" + text + "\nEND\n");
        System.out.flush();
    }
}
